// A real OpenID Connect provider on a loopback port. Its own test form takes any password.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

import Provider from "oidc-provider";

let issuer;
let accounts;

/** Starts the provider if need be, sets each account's claims, and gives the issuer. */
export async function provider(callback, claims, inIdToken) {
  accounts = claims;
  if (issuer) return issuer;
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  issuer = `http://127.0.0.1:${server.address().port}`;
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const app = new Provider(issuer, {
    clients: [{ client_id: "inbox", client_secret: "a test secret", redirect_uris: [callback] }],
    claims: { email: ["email", "email_verified"], groups: ["groups"], profile: ["name"] },
    conformIdTokenClaims: !inIdToken,
    cookies: { keys: [randomUUID()] },
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    pkce: { required: () => true },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts[sub] }) }),
  });
  server.on("request", app.callback());
  return issuer;
}
