// A reporter for Node's runner: one line of JSON for each test. Its own JUnit and TAP reports name no files.
module.exports = async function* (events) {
  const titles = [];
  for await (const { type, data } of events) {
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const error = data.details?.error;
    const isFile = data.nesting === 0 && Boolean(data.file?.endsWith(data.name)) && /\.[cm]?[jt]sx?$/.test(data.name);
    const is_suite = isFile || data.details?.type === "suite";
    if (data.details?.type === "suite" && (!error || error.failureType === "subtestsFailed")) continue;
    const status = data.skip || data.todo ? "skipped" : error ? "failed" : "passed";
    const name = isFile ? "" : [...titles.slice(0, data.nesting), data.name].join(" > ");
    const message = error ? String(error.cause?.message ?? error.message) : "";
    yield `${JSON.stringify({ name, file: data.file ?? "", status, message, is_suite })}\n`;
  }
};
