rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a server that stays down pages, and one that heals does not
    interval: 1m
    input_series:
      - { series: 'mcpmend_servers_down{instance="a",server="db"}', values: 0 1x10 }
      - { series: 'mcpmend_servers_down{instance="a",server="web"}', values: 0 1 1 0x8 }
    alert_rule_test:
      - { eval_time: 5m, alertname: McpServerDown }
      - eval_time: 6m
        alertname: McpServerDown
        exp_alerts:
          - exp_labels: { severity: page, instance: a, server: db }
            exp_annotations:
              summary: Agents on a have been without db for 5 minutes.
              fix: "`mcpmend doctor --all` says why."

  - name: an outage that is not repaired is seen for a quarter of an hour, also if it is a server's first
    interval: 1m
    input_series:
      - { series: 'mcpmend_episodes_total{instance="a",server="db",outcome="gave_up"}', values: 2x30 3x40 }
      - { series: 'mcpmend_episodes_total{instance="a",server="new",outcome="healing"}', values: _x30 1x40 }
      - { series: 'mcpmend_episodes_total{instance="a",server="web",outcome="gave_up"}', values: _x30 0x40 }
      - { series: 'mcpmend_episodes_total{instance="a",server="web",outcome="ok"}', values: _x30 1+1x40 }
    alert_rule_test:
      - { eval_time: 25m, alertname: McpServerNotRepaired }
      - eval_time: 35m
        alertname: McpServerNotRepaired
        exp_alerts:
          - exp_labels: { severity: ticket, instance: a, server: db }
            exp_annotations:
              summary: An agent on a could not repair db, or ended without it.
              fix: "`mcpmend history --since 1h` says which, and why."
          - exp_labels: { severity: ticket, instance: a, server: new }
            exp_annotations:
              summary: An agent on a could not repair new, or ended without it.
              fix: "`mcpmend history --since 1h` says which, and why."
      - { eval_time: 50m, alertname: McpServerNotRepaired }

  - name: many repairs are worth a look, and a few are not
    interval: 5m
    input_series:
      - { series: 'mcpmend_episodes_total{instance="a",server="db",outcome="ok"}', values: 0+1x12 }
      - { series: 'mcpmend_episodes_total{instance="a",server="web",outcome="ok"}', values: 0x5 1 2 3x5 }
    alert_rule_test:
      - eval_time: 1h
        alertname: McpServerUnstable
        exp_alerts:
          - exp_labels: { severity: ticket, instance: a, server: db, outcome: ok }
            exp_annotations:
              summary: db on a has needed over 10 repairs in an hour.
              fix: "`mcpmend history --since 1h` has the errors."
