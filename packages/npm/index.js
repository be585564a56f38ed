"use strict";

const { existsSync } = require("node:fs");
const { join } = require("node:path");

/** @type {typeof import("./index").wrapperPath} */
exports.wrapperPath = () => {
  const platform = `${process.platform}-${process.arch}`;
  const [usual, musl] = [platform, `${platform}-musl`].map((build) => join(__dirname, "native", build, "mcpmend-claude"));
  // The build for musl is static, so it runs on any Linux.
  const hasMusl = ["x86_64", "aarch64"].some((cpu) => existsSync(`/lib/ld-musl-${cpu}.so.1`));
  const path = (hasMusl ? [musl, usual] : [usual, musl]).find((program) => existsSync(program));
  if (path) return path;
  throw new Error(
    `${usual} is missing. Either this mcpmend package has no build for ${platform}, or a bundler has moved its code; mark it as external.`,
  );
};
