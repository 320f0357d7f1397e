"""The shared runtime: analysis, monitoring, storage and the extension points."""
