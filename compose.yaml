# WEAKLINK_TOKEN=... docker compose up cpu      (or: up cuda)
#
# The port is published on loopback. To serve other machines, set WEAKLINK_PUBLISH=0.0.0.0, put a
# certificate and its key in ./tls, and set WEAKLINK_TLS_CERT=/tls/cert.pem and
# WEAKLINK_TLS_KEY=/tls/key.pem.
name: weaklink

x-service: &service
  environment:
    WEAKLINK_TOKEN: ${WEAKLINK_TOKEN:?set WEAKLINK_TOKEN to a long random secret}
    WEAKLINK_TLS_CERT: ${WEAKLINK_TLS_CERT:-}
    WEAKLINK_TLS_KEY: ${WEAKLINK_TLS_KEY:-}
    WEAKLINK_METRICS_LISTEN: 0.0.0.0:9464
  ports:
    - ${WEAKLINK_PUBLISH:-127.0.0.1}:50051:50051
    - 127.0.0.1:9464:9464
  volumes:
    - models:/var/cache/weaklink
    - ./tls:/tls:ro
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  cpu:
    <<: *service
    build: .

  cuda:
    <<: *service
    profiles: [cuda]
    build:
      context: .
      args: {DEVICE: cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

volumes:
  models:
