/** The absolute path of `mcpmend-claude`. Give it to the Agent SDK as `pathToClaudeCodeExecutable`. */
export function wrapperPath(): string;

/** A change in one server's outage. It comes among the SDK's messages. */
export interface Notice {
  type: "system";
  subtype: "agentmux_mcp_health";
  provider: "claude";
  server: string;
  /** Its number within the agent; 0 for a server that was never loaded. */
  episode: number;
  state: "healing" | "restarting" | "ok" | "gave_up";
  /** The step that is being taken, or was taken last, such as `reconnect`. */
  step: string;
  error: string | null;
  /** Whether a restart has dropped the shell prefix. */
  safe_profile: boolean;
  /** RFC 3339. */
  timestamp: string;
}
