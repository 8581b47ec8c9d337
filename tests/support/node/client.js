// A TLS client that sends its standard input and prints the reply.
// The arguments are an address, a port, a name and a root, then settings as NAME=VALUE.
'use strict';
const { constants } = require('node:crypto');
const { once } = require('node:events');
const fs = require('node:fs');
const tls = require('node:tls');

async function main() {
  const [host, port, servername, root, ...rest] = process.argv.slice(2);
  const settings = Object.fromEntries(rest.map((setting) => setting.split('=')));
  const { version = '1.3', connections = 1, end = 'wait', tickets = 'true' } = settings;
  const request = Buffer.concat(await process.stdin.toArray());
  const options = {
    host,
    port,
    servername,
    ca: fs.readFileSync(root),
    minVersion: `TLSv${version}`,
    maxVersion: `TLSv${version}`,
    secureOptions: tickets === 'true' ? 0 : constants.SSL_OP_NO_TICKET,
  };
  for (let count = 0; count < connections; count++) {
    const socket = tls.connect(options);
    socket.on('session', (session) => (options.session = session));
    socket.on('data', (data) => process.stdout.write(data));
    await once(socket, 'secureConnect');
    socket.write(request);
    if (end === 'half-close') socket.end();
    await once(socket, 'close');
  }
}

main();
