servers:
  notes: {command: sh, args: [-c, 'echo start >> "$HOME/starts"; exec fakeserver'], home: shared}
  vault: {command: sh, args: [-c, 'echo start >> "$HOME/starts"; exec fakeserver'], home: shared, secret_env: {TOKEN: "env:DUMMY_TOKEN"}}
