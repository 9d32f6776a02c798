// Runs the MCP project's server-everything, which speaks the legacy era only.
import { Server } from "node:http";
import { announce, serve } from "./serve.mjs";

const start = (transport) =>
  import(`@modelcontextprotocol/server-everything/dist/transports/${transport}.js`);

function http() {
  // It has no setting for its address, listens on every interface, and logs to stdout.
  const { listen } = Server.prototype;
  Server.prototype.listen = function () {
    return listen.call(this, 0, "127.0.0.1", () => announce(this));
  };
  console.log = () => {};
  return start("streamableHttp");
}

await serve({ stdio: () => start("stdio"), http });
