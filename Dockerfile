# The Kubernetes controller's image:  docker build -t rackslice .
FROM rust:1-slim-bookworm AS rust

FROM python:3.12-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
WORKDIR /source
COPY . .
RUN python -m venv /opt/rackslice && /opt/rackslice/bin/pip install --no-cache-dir '.[kubernetes]'

FROM python:3.12-slim-bookworm
COPY --from=build /opt/rackslice /opt/rackslice
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/opt/rackslice/bin/rackslice"]
CMD ["kube", "--help"]
