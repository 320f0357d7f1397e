"""`make e2e-soak`: the real commands under load, crashes, a full disk and oversized bodies."""
