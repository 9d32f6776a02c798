// The command line that every server shares: `stdio`, or `http` on a free loopback port.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";

export async function serve({ stdio, http }) {
  const start = { stdio, http }[process.argv[2]];
  if (!start) {
    console.error(`usage: ${process.argv[1]} stdio|http`);
    process.exit(2);
  }
  await start();
}

export function announce(server) {
  process.stdout.write(`listening http://127.0.0.1:${server.address().port}/mcp\n`);
}

export function listen(handler) {
  const server = createServer(handler);
  server.listen(0, "127.0.0.1", () => announce(server));
}

/** Finds the transport of a legacy session: a new one without an id, none for an unknown id. */
export function sessions(Transport, build) {
  const open = new Map();
  return async (id) => {
    if (id) return open.get(id);
    const transport = new Transport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => open.set(id, transport),
      onsessionclosed: (id) => open.delete(id),
    });
    await build().connect(transport);
    return transport;
  };
}
