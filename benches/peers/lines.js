// Yields the complete lines of `stream`, as one array per chunk.
module.exports = async function* readLineBatches(stream) {
  let partialLine = "";
  for await (const chunk of stream.setEncoding("utf8")) {
    const lines = (partialLine + chunk).split("\n");
    partialLine = lines.pop();
    yield lines;
  }
};
