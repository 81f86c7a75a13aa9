# The settings of the machine's owner. Here they say only what the config's secret id stands for.
secrets:
  sec_demodemodemodemodemodemode: env:DEMO_TOKEN
