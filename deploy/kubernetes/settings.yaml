apiVersion: v1
kind: ConfigMap
metadata:
  name: nextitem-settings
data:
  # docs/configuration.md describes the keys. The next run reads any change.
  settings.toml: |
    [filter]
    since = "180d"
