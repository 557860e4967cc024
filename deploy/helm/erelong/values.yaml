image:
  # No image is published. Build deploy/Dockerfile and push it to a registry of your own.
  repository: erelong
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets

# Keys of docs/settings.md, for the workers and the trainer alike. The schema refuses secrets, and the keys that the
# chart sets: state, listen, advertise, read_token_file, operator_token_file, device and metrics_listen.
settings:
  brokers: ["kafka:9092"]
  log_format: json

worker:
  # Each scheduler is served by one worker. A spare takes over sooner than a new pod would.
  replicas: 2
  # A Secret of yours, with the keys read-token and operator-token. Each of its keys is a file in /etc/erelong/secrets.
  secret: erelong
  # Keys for the workers alone, such as ingest_token_file: /etc/erelong/secrets/ingest-token.
  settings: {}
  # How long a new worker may take to clear its backlog, before it is restarted from its last checkpoint.
  startupMinutes: 360
  # Set this where a pod's first address is IPv6.
  ipv6: false
  # A checkpoint briefly takes a second core, and a few times the state's memory.
  resources:
    requests: {cpu: 1, memory: 2Gi}
    limits: {memory: 4Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

trainer:
  enabled: false
  # Asks for one nvidia.com/gpu. It needs an image built with VARIANT=gpu.
  gpu: false
  # Serves /metrics on port 8644, to whoever sends the workers' read token.
  metrics: true
  # A Secret with its own Kafka credentials, if it needs any. It is mounted like the workers'.
  secret: ""
  settings: {}
  resources:
    requests: {cpu: 1, memory: 2Gi}
    limits: {memory: 8Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

# Has the Prometheus Operator scrape each pod, with the read token.
podMonitors:
  enabled: false
  labels: {} # those that your Prometheus selects monitors by
