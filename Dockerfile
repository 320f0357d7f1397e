# Any image with python3 (3.15 or later), its venv module and the usual CA certificates.
ARG BASE=python:3.15-slim

FROM ${BASE} AS build
# Behind a proxy that inspects TLS, mount your own bundle over this file.
ARG CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt
ENV PIP_CERT=${CA_BUNDLE} SSL_CERT_FILE=${CA_BUNDLE} UV_NO_CACHE=1 VIRTUAL_ENV=/opt/modeltap
RUN python3 -m venv /opt/uv \
 && /opt/uv/bin/pip install --quiet --no-cache-dir uv==0.14.1 \
 && python3 -m venv --without-pip /opt/modeltap
WORKDIR /source
COPY pyproject.toml intercept.lock ./
# The lock also holds the development tools. Compiling over a copy drops them, and keeps the hashes.
RUN cp intercept.lock runtime.lock \
 && /opt/uv/bin/uv pip compile --quiet --generate-hashes pyproject.toml --extra aws --extra intercept \
      --constraints intercept.lock --output-file runtime.lock \
 && /opt/uv/bin/uv pip install --quiet --require-hashes --requirements runtime.lock \
 && rm -rf /opt/modeltap/lib/*/site-packages/numpy/*/tests /opt/modeltap/lib/*/site-packages/scipy/*/tests
COPY README.md LICENSE ./
COPY sidecar sidecar
# Hashes, unlike times, survive being copied between layers.
RUN /opt/uv/bin/uv pip install --quiet --no-deps . \
 && python3 -m compileall -q -j0 --invalidation-mode unchecked-hash /opt/modeltap/lib

FROM ${BASE}
# Slim images leave the standard library uncompiled, which a read-only pod would pay for at each start.
RUN python3 -m compileall -q -x '/(tests?|idlelib|site-packages)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && install -d -o 65532 -g 0 -m 770 /var/lib/modeltap
COPY --from=build /opt/modeltap /opt/modeltap
ENV PATH=/opt/modeltap/bin:/usr/local/bin:/usr/bin:/bin XDG_STATE_HOME=/var/lib
USER 65532:65532
ENTRYPOINT ["modeltap"]
CMD ["serve"]
