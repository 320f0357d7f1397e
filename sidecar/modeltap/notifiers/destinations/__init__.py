"""One module per kind of destination. Each is discovered, and defines:

- `URL_PATTERN`: the URLs that it handles. The module with the longest match is selected.
- `URL_FORMAT`: a description of those URLs, for error messages.
- `create_notifier(url, options)`: returns a `Notifier`, or raises ValueError. It does no I/O.
"""
