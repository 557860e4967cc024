# The whole service on one machine, fed by a simulated cluster. docs/deploy.md says how to start it.
name: erelong

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # unlike the default driver, it rotates the logs

x-erelong: &erelong
  <<: *service
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]

x-login: &login
  ERELONG_KAFKA_SASL: PLAIN
  ERELONG_KAFKA_USER: erelong
  ERELONG_KAFKA_PASSWORD: ${ERELONG_KAFKA_PASSWORD:?put a password in deploy/compose/.env, as docs/deploy.md shows}

x-token: &token
  ERELONG_READ_TOKEN: ${ERELONG_READ_TOKEN:?put a token in deploy/compose/.env, as docs/deploy.md shows}

x-health: &health
  interval: 30s
  timeout: 15s
  start_period: 2m

services:
  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: STACK://:19092,HOST://:9092,CONTROLLER://127.0.0.1:19093
      KAFKA_ADVERTISED_LISTENERS: STACK://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STACK:SASL_PLAINTEXT,HOST:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
      # The topics name users and jobs. The listener STACK needs a login too, since the machine's users can reach a container's address.
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_SASL_MECHANISM_INTER_BROKER_PROTOCOL: PLAIN
      KAFKA_LISTENER_NAME_STACK_PLAIN_SASL_JAAS_CONFIG: &account >-
        org.apache.kafka.common.security.plain.PlainLoginModule required
        username="erelong" password="${ERELONG_KAFKA_PASSWORD}" user_erelong="${ERELONG_KAFKA_PASSWORD}";
      KAFKA_LISTENER_NAME_HOST_PLAIN_SASL_JAAS_CONFIG: *account
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:19093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9092:9092"]
    stop_grace_period: 1m
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, ": < /dev/tcp/kafka/19092"]

  worker:
    <<: *erelong
    command: [worker, --brokers, "kafka:19092", --state, /var/lib/erelong/state, --listen, "0.0.0.0:8642"]
    environment:
      <<: [*login, *token]
      ERELONG_OPERATOR_TOKEN: ${ERELONG_OPERATOR_TOKEN:-}
    volumes: ["worker:/var/lib/erelong"]
    ports: ["127.0.0.1:8642:8642"]
    depends_on:
      kafka: {condition: service_healthy}
    stop_grace_period: 3m # a worker may take two minutes to write its last checkpoint
    healthcheck:
      <<: *health
      # Not /readyz: a worker with a backlog is healthy.
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection("127.0.0.1:8642"); c.request("GET", "/healthz"); exit(c.getresponse().status != 200)

  trainer:
    <<: *erelong
    command: [trainer, --brokers, "kafka:19092"]
    environment:
      <<: [*login, *token]
      ERELONG_METRICS_LISTEN: 0.0.0.0:8644
    volumes: ["trainer:/var/lib/erelong"]
    depends_on:
      kafka: {condition: service_healthy}

  # These two stand for a head node: a scheduler that writes a log, and the connector beside it.
  feed:
    <<: *erelong
    command: [demo, --feed, /var/lib/erelong/sacct.psv]
    volumes: ["feed:/var/lib/erelong"]
    network_mode: none
    restart: on-failure # it exits after the last simulated job

  connect:
    <<: *erelong
    command:
      [connect, /var/lib/erelong/sacct.psv, --brokers, "kafka:19092", --state, /var/lib/erelong/state]
    environment:
      <<: [*login, *token]
      ERELONG_METRICS_LISTEN: 0.0.0.0:8643
      ERELONG_CLUSTER: demo
      ERELONG_TIMEZONE: UTC
    volumes: ["feed:/var/lib/erelong"]
    depends_on:
      kafka: {condition: service_healthy}
      feed: {condition: service_started}
    stop_grace_period: 1m

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.external-url=http://127.0.0.1:9090
      - --web.user-assets=/etc/prometheus/assets
    secrets: [read-token] # Compose copies it in, so this container can't be read-only
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - ../../streams/http/assets:/etc/prometheus/assets:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.external-url=http://127.0.0.1:9093
    read_only: true
    volumes:
      - ../alertmanager/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put a password in deploy/compose/.env, as docs/deploy.md shows}
      GF_SERVER_ROOT_URL: http://127.0.0.1:3000/ # for the links in its notifications
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - grafana:/var/lib/grafana
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/var/lib/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:3000/api/health"]

secrets:
  read-token:
    environment: ERELONG_READ_TOKEN

volumes:
  alertmanager:
  feed:
  grafana:
  kafka:
  prometheus:
  trainer:
  worker:
