mcp:
  notes:
    connection_origin: environment
    transport:
      type: stdio
      command: node
      args: [./server.js]
      env: {LOG_LEVEL: warn, NOTES_TOKEN: "${NOTES_TOKEN}"}
      timeout_ms: 15000
    default_enabled: false
    tools:
      search: {permission: {mode: always_allow}}
      delete: {enabled: true, permission: {mode: always_ask}}
  billing:
    url: https://billing.example/mcp
    auth: {type: bearer, secret_id: sec_bbbbbbbbbbbbbbbbbbbbbbbbbb}
    deferred: true
tools:
  bash: {enabled: true}
