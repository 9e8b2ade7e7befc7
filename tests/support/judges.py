"""A stand-in for a judge behind an OpenAI API. It refuses a wrong key, model or route, as a real one does."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def judge_at(decide, key=None):
    """Yield a base URL. `decide` takes replies A and B, and returns the judge's text or an HTTP status."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            given = self.headers.get("Authorization", "").removeprefix("Bearer ")
            if key and given != key:
                return self._send(401, {"error": {"message": f"Incorrect API key provided: {given}"}})
            if (self.path, body["model"]) != ("/v1/chat/completions", "judge"):
                return self._send(404, {"error": {"message": "The model does not exist"}})
            case = json.loads(body["messages"][-1]["content"])
            if isinstance(said := decide(case["A"], case["B"]), int):
                return self._send(said, {"error": {"message": "refused"}})
            return self._send(200, {"choices": [{"message": {"role": "assistant", "content": said}}]})

        def _send(self, status, content):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
