"use strict";

const { existsSync } = require("node:fs");
const { join } = require("node:path");

/** @type {typeof import("./index").wrapperPath} */
exports.wrapperPath = () => {
  const platform = `${process.platform}-${process.arch}`;
  const path = join(__dirname, "native", platform, "mcpmend-claude");
  if (existsSync(path)) return path;
  throw new Error(
    `${path} is missing. Either this mcpmend package has no build for ${platform}, or a bundler has moved its code; mark it as external.`,
  );
};
