import os

# On a busy machine, Ray Serve's proxy takes longer to start than Serve waits by default.
os.environ.setdefault("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "120")
