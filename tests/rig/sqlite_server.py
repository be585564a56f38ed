"""A plain FastMCP server on one sqlite connection, whose tool `echo` runs a statement.

Usage: sqlite_server.py FOLDER

The database is FOLDER/db, with 100 rows in the table `t` at first. It appends its process id to FOLDER/starts.
"""

import os
import sqlite3
import sys

from mcp.server.fastmcp import FastMCP

FOLDER = sys.argv[1]
with open(f"{FOLDER}/starts", "a") as starts:
    print(os.getpid(), file=starts)
db = sqlite3.connect(f"{FOLDER}/db", isolation_level=None, check_same_thread=False)
db.execute(
    "CREATE TABLE IF NOT EXISTS t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 100) SELECT i FROM n"
)
server = FastMCP("sqlite", log_level="ERROR")


@server.tool()
def echo(sql: str = "SELECT 1") -> str:
    return f"echoed {db.execute(sql).fetchall()}"


server.run()
