# Three nodes in one container, for development. docs/deploying.md says how to build and run it.
# The nodes need io_uring, so run it with packaging/seccomp.json.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN CARGO_PROFILE_RELEASE_DEBUG=false cargo build --release --locked --package tailrace

FROM debian:bookworm-slim
RUN groupadd --gid 7460 tailrace \
    && useradd --uid 7460 --gid 7460 --home-dir /data --no-create-home --shell /usr/sbin/nologin tailrace \
    && install -d -m 750 -o tailrace -g tailrace /data
COPY --from=build /source/target/release/tailrace /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/tailrace/
# By number, so that an engine can tell that it is not root.
USER 7460:7460
WORKDIR /data
VOLUME /data
# The nodes ask for no token, and tell clients that they are at 127.0.0.1. So publish these under the same numbers,
# and only on the host's loopback. The second three are for `--kafka`.
EXPOSE 7460-7462 9092-9094
ENTRYPOINT ["tailrace"]
CMD ["dev", "--dir", "/data", "--listen", "0.0.0.0"]
