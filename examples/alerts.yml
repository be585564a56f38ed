# Alert rules for `mcpmend metrics`. `promtool test rules alerts.test.yml` tries them.
groups:
  - name: mcpmend
    rules:
      - alert: McpServerDown
        expr: mcpmend_servers_down > 0
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "Agents on {{ $labels.instance }} have been without {{ $labels.server }} for 5 minutes."
          fix: "`mcpmend doctor --all` says why."

      # This one also sees agents that have come and gone between two scrapes.
      # The second half is for a server's first outage, as a series that begins at 1 has no increase.
      - alert: McpServerNotRepaired
        expr: |
          sum without (outcome) (increase(mcpmend_episodes_total{outcome!="ok"}[15m])) > 0
          or
          sum without (outcome) (mcpmend_episodes_total{outcome!="ok"} unless mcpmend_episodes_total offset 15m) > 0
        labels:
          severity: ticket
        annotations:
          summary: "An agent on {{ $labels.instance }} could not repair {{ $labels.server }}, or ended without it."
          fix: "`mcpmend history --since 1h` says which, and why."

      - alert: McpServerUnstable
        expr: increase(mcpmend_episodes_total{outcome="ok"}[1h]) > 10
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.server }} on {{ $labels.instance }} has needed over 10 repairs in an hour."
          fix: "`mcpmend history --since 1h` has the errors."
