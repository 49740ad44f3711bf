"""Runs in the guest: an HTTPS server that answers with the Authorization header that it gets."""
import http.server
import ssl
import sys


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        """In hex, since the bridge masks a secret that comes back."""
        digits = self.headers.get("authorization", "none").encode().hex().encode()
        self.send_response(200)
        self.send_header("content-length", len(digits))
        self.end_headers()
        self.wfile.write(digits)


address, certificate, key = sys.argv[1:]
server = http.server.ThreadingHTTPServer((address, 443), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(certificate, key)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
