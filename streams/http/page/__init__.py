"""The web page: static files that hold no data, its export, and the health of the feed.

The scripts in `static/` ask the same routes as any other client, with the same token. `main.js` is where they begin.
"""
