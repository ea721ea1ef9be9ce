env:
  EDGEWISE_POSTGRES: postgresql://localhost/edgewise
  TEMPORAL_ADDRESS: localhost:7233
