# It has no secret of its own: docs/operating.md says what to put in .env.
x-twinpath: &twinpath
  build: .
  restart: unless-stopped
  init: true
  environment:
    DATABASE_URL: postgresql://twinpath:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/twinpath
    REDIS_URL: redis://redis:6379/0
    TWINPATH_SECRET_KEY: ${TWINPATH_SECRET_KEY:?set it in .env}
    TWINPATH_ALLOWED_HOSTS: ${TWINPATH_ALLOWED_HOSTS:?set it in .env},web,127.0.0.1
    TWINPATH_HTTPS: ${TWINPATH_HTTPS:-}
    TWINPATH_TRUSTED_PROXIES: ${TWINPATH_TRUSTED_PROXIES:-}
    TWINPATH_SSO_USER_HEADER: ${TWINPATH_SSO_USER_HEADER:-}
    TWINPATH_SSO_GROUPS_HEADER: ${TWINPATH_SSO_GROUPS_HEADER:-}
    TWINPATH_SSO_ROLES: ${TWINPATH_SSO_ROLES:-}
    TWINPATH_URL: ${TWINPATH_URL:-}
    TWINPATH_ALERTMANAGER_URL: ${TWINPATH_ALERTMANAGER_URL:-}
    TWINPATH_NOTIFY_URLS: ${TWINPATH_NOTIFY_URLS:-}
    TWINPATH_ALERT_WEBHOOK: ${TWINPATH_ALERT_WEBHOOK:-}
    TWINPATH_ALERT_AFTER_S: ${TWINPATH_ALERT_AFTER_S:-}
    TWINPATH_HEARTBEAT: /tmp/heartbeat
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  healthcheck:
    test: find "$$TWINPATH_HEARTBEAT" -mmin -1 | grep -q .
    interval: 10s
    start_period: 30s

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    user: postgres
    environment:
      POSTGRES_USER: twinpath
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username twinpath
      interval: 5s

  redis:  # it only wakes workers, so it keeps nothing
    image: redis:7
    restart: unless-stopped
    user: redis
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 5s

  migrate:
    <<: *twinpath
    command: [twinpath, migrate]
    restart: "no"
    volumes: ["backups:/var/lib/twinpath"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck: {disable: true}

  web:
    <<: *twinpath
    command: [twinpath, serve, web, --host, 0.0.0.0]
    ports: ["${TWINPATH_PUBLISH:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: python -c "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz')"
      interval: 10s
      start_period: 30s

  ticks:
    <<: *twinpath
    command: [twinpath, serve, worker, --queues, ticks]

  worker:
    <<: *twinpath
    command: [twinpath, serve, worker, --queues, work]

  clock:
    <<: *twinpath
    command: [twinpath, serve, clock]

  demo:
    <<: *twinpath
    profiles: [demo]
    command: [twinpath, serve, demo, --server, "http://web:8000"]
    depends_on:
      web: {condition: service_healthy}
    healthcheck: {disable: true}  # the control plane raises an alert if it falls silent

volumes:
  postgres:
  backups:
