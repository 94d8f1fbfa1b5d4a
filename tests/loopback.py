"""A web server on the loopback interface, behind the fixture `site`."""

import http.server


class Site(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests = {}, 0

    def put(self, name, data, length=None):
        self.files[f"/{name}"] = data, length or len(data)
        return f"http://127.0.0.1:{self.server_port}/{name}"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.path not in self.server.files:
            return self.send_error(404)
        data, length = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(data)
