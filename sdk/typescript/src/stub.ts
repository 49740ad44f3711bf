/** The channel to one scheduler, with TLS and the token. */
import { isIP } from "node:net";
import { checkServerIdentity } from "node:tls";

import * as grpc from "@grpc/grpc-js";

import * as api from "./generated/index.torpor.v1.js";

const OPTIONS: grpc.ChannelOptions = {
  "grpc.enable_http_proxy": 0,
  "grpc.enable_retries": 0,
  "grpc.use_local_subchannel_pool": 1,
  "grpc.service_config_disable_resolution": 1,
  "grpc.keepalive_time_ms": 10_000,
  "grpc.keepalive_timeout_ms": 10_000,
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
};

export function openStub(endpoint: string, ca: Buffer | null, token: string): api.TorporClient {
  const host = endpoint.replace(/^\[|\]?:\d+$/g, "");
  const metadata = new grpc.Metadata();
  metadata.set("authorization", `Bearer ${token}`);
  const credentials = grpc.credentials.combineChannelCredentials(
    grpc.credentials.createSsl(ca, null, null, {
      checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate),
    }),
    grpc.credentials.createFromMetadataGenerator((_, give) => give(null, metadata)),
  );
  // grpc-js would send an address as the TLS server name, which Node objects to. So this sends the name that nodes
  // use. The certificate must still fit `host`.
  const serverName = isIP(host) ? { "grpc.ssl_target_name_override": "scheduler.torpor" } : {};
  // With no scheme of ours, an endpoint could choose any of gRPC's resolvers.
  return new api.TorporClient(`dns:///${endpoint}`, credentials, { ...OPTIONS, ...serverName });
}
