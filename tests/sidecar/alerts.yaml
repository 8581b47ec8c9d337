rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: short lives, a brief outage and refused strangers raise nothing
    interval: 1m
    input_series:
      - {series: 'tls_terminator_certificate_expiry_timestamp_seconds{job="a",certificate="c"}', values: 200000x60}
      - {series: 'tls_terminator_certificate_start_timestamp_seconds{job="a",certificate="c"}', values: -376000x60}
      - {series: 'tls_terminator_certificate_name_expiry_timestamp_seconds{job="a",certificate="c",name="n"}', values: 200000x60}
      - {series: 'tls_terminator_acme_failures{job="a",name="n"}', values: 0x50 2x10}
      - {series: 'tls_terminator_acme_certificate_missing{job="a",name="n"}', values: 0x60}
      - {series: 'tls_terminator_spiffe_agent_connected{job="a"}', values: 1x58 0x2}
      - {series: 'tls_terminator_spiffe_identity_missing{job="a"}', values: 0x60}
      - {series: 'tls_terminator_refused_connections_total{job="a",reason="address_denied"}', values: 0+60x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 1h, exp_samples: []}
  - name: trouble is noticed, by name
    interval: 1m
    input_series:
      - {series: 'tls_terminator_certificate_expiry_timestamp_seconds{job="a",certificate="c"}', values: 90000x60}
      - {series: 'tls_terminator_certificate_start_timestamp_seconds{job="a",certificate="c"}', values: -486000x60}
      - {series: 'tls_terminator_certificate_name_expiry_timestamp_seconds{job="a",certificate="c",name="n"}', values: 90000x60}
      - {series: 'tls_terminator_acme_failures{job="a",name="n"}', values: 1+1x60}
      - {series: 'tls_terminator_acme_certificate_missing{job="a",name="new"}', values: 1x60}
      - {series: 'tls_terminator_spiffe_agent_connected{job="a"}', values: 0x60}
      - {series: 'tls_terminator_spiffe_identity_missing{job="a"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="TlsTerminatorCertificateExpiring"}', value: 1}
          - {labels: '{alertname="TlsTerminatorNameExpiring",name="n"}', value: 1}
          - {labels: '{alertname="TlsTerminatorAcmeFailing",name="n"}', value: 1}
          - {labels: '{alertname="TlsTerminatorAcmeCertificateMissing",name="new"}', value: 1}
          - {labels: '{alertname="TlsTerminatorSpiffeAgentAway"}', value: 1}
          - {labels: '{alertname="TlsTerminatorSpiffeIdentityMissing"}', value: 1}
