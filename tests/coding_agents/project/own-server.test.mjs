import assert from "node:assert";
import { once } from "node:events";
import { createServer } from "node:http";
import test from "node:test";
import pad from "@acme/pad";

test("a server on a free port answers", async (t) => {
  const server = createServer((_, response) => response.end(pad("hello")));
  t.after(() => server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const response = await fetch(`http://127.0.0.1:${server.address().port}/`);
  assert.equal(await response.text(), " hello ");
});
