# The mcp block of an agent's config. `make demo` runs it; README.md in this folder has the commands.
mcp:
  notes:
    connection_origin: environment
    transport:
      type: stdio
      command: ../bin/example-notes               # relative to this file; `make demo` builds it
      args: ["${workspaceFolder}/data/notes"]     # a path that the config names is granted
      env:
        NOTES_TOKEN: "secret:sec_demodemodemodemodemodemode"   # settings.yaml says where it is kept
    tools:
      search: {permission: {mode: always_allow}}  # the others ask first

  # The same server with no token, so that it fails to start.
  broken:
    connection_origin: environment
    transport:
      type: stdio
      command: ../bin/example-notes
      args: ["${workspaceFolder}/data/notes"]
