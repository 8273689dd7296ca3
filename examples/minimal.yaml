# A single node with a fixed name and version. Every other key has a default.
apiVersion: kubetend/v1
kind: NodeConfig
version: v1.37.3
name: edge-01
labels:
  site: north
