// Preloaded into the conformance suite, whose servers would listen on every interface.
import { Server } from "node:http";

Server.prototype.listen = function (port, ...rest) {
  for (const ready of rest.filter((argument) => typeof argument === "function")) this.once("listening", ready);
  // Given a host, the public method binds only later, and the suite reads the port at once.
  this._listen2("127.0.0.1", port ?? 0, 4);
  return this;
};
