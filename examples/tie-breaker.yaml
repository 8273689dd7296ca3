# A small third voter beside two control planes. It takes no workloads.
# Run: kubetend up -f tie-breaker.yaml --join-file TOKEN_FILE
apiVersion: kubetend/v1
kind: NodeConfig
role: tie-breaker
join:
  watchdog: {stall: 10m, attempts: 5}
