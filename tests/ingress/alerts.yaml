rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: a healthy controller raises nothing
    interval: 1m
    input_series:
      - {series: 'tls_terminator_certificate_expiry_timestamp_seconds{job="a",certificate="c"}', values: 9000000x60}
      - {series: 'tls_terminator_ca_expiry_timestamp_seconds{job="a",file="f",ca="c"}', values: 9000000x60}
      - {series: 'tls_terminator_crl_expiry_timestamp_seconds{job="a",file="f",ca="c"}', values: 86400x60}
      - {series: 'tls_terminator_ingress_leader{job="a",instance="1"}', values: 0x60}
      - {series: 'tls_terminator_ingress_leader{job="a",instance="2"}', values: 1x60}
      - {series: 'tls_terminator_ingress_watch_errors_total{job="a",resource="Secret"}', values: 0x40 3x20}
      - {series: 'tls_terminator_http_requests_total{job="a",route="r",status="200"}', values: 0+600x60}
      - {series: 'tls_terminator_http_requests_total{job="a",route="r",status="502"}', values: 0+6x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 1h, exp_samples: []}
  - name: trouble is noticed
    interval: 1m
    input_series:
      - {series: 'tls_terminator_certificate_expiry_timestamp_seconds{job="a",certificate="c"}', values: 500000x60}
      - {series: 'tls_terminator_certificate_load_failed{job="a",certificate="c"}', values: 1x60}
      - {series: 'tls_terminator_ca_expiry_timestamp_seconds{job="a",file="f",ca="c"}', values: 500000x60}
      - {series: 'tls_terminator_crl_expiry_timestamp_seconds{job="a",file="f",ca="c"}', values: 7200x60}
      - {series: 'tls_terminator_ingress_leader{job="a",instance="1"}', values: 0x60}
      - {series: 'tls_terminator_ingress_watch_errors_total{job="a",resource="Secret"}', values: 0+15x60}
      - {series: 'tls_terminator_http_requests_total{job="a",route="r",status="200"}', values: 0+600x60}
      - {series: 'tls_terminator_http_requests_total{job="a",route="r",status="502"}', values: 0+60x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="TlsTerminatorCertificateExpiring"}', value: 1}
          - {labels: '{alertname="TlsTerminatorCertificateNotLoaded"}', value: 1}
          - {labels: '{alertname="TlsTerminatorCaExpiring"}', value: 1}
          - {labels: '{alertname="TlsTerminatorCrlExpiring"}', value: 1}
          - {labels: '{alertname="TlsTerminatorHasNoLeader"}', value: 1}
          - {labels: '{alertname="TlsTerminatorCannotWatch"}', value: 1}
          - {labels: '{alertname="TlsTerminatorServerErrors"}', value: 1}
  - name: a QAT device that is expected must work
    interval: 1m
    input_series:
      - {series: 'tls_terminator_qat_device_expected{job="a",instance="plain"}', values: 0x60}
      - {series: 'tls_terminator_qat_device_state{job="a",instance="plain",state="absent"}', values: 1x60}
      - {series: 'tls_terminator_crypto_operations_total{job="a",instance="plain",backend="software",operation="rsa_sign"}', values: 0+9x60}
      - {series: 'tls_terminator_qat_device_expected{job="a",instance="idle"}', values: 1x60}
      - {series: 'tls_terminator_qat_device_state{job="a",instance="idle",state="up"}', values: 1x60}
      - {series: 'tls_terminator_crypto_operations_total{job="a",instance="idle",backend="software",operation="rsa_sign"}', values: 0+0x60}
      - {series: 'tls_terminator_qat_device_expected{job="a",instance="missing"}', values: 1x60}
      - {series: 'tls_terminator_qat_device_state{job="a",instance="missing",state="absent"}', values: 1x60}
      - {series: 'tls_terminator_crypto_operations_total{job="a",instance="missing",backend="software",operation="rsa_sign"}', values: 0+0x60}
      - {series: 'tls_terminator_qat_device_expected{job="a",instance="unused"}', values: 1x60}
      - {series: 'tls_terminator_qat_device_state{job="a",instance="unused",state="up"}', values: 1x60}
      - {series: 'tls_terminator_crypto_operations_total{job="a",instance="unused",backend="software",operation="rsa_sign"}', values: 0+9x60}
      - {series: 'tls_terminator_qat_device_expected{job="a",instance="partly"}', values: 1x60}
      - {series: 'tls_terminator_qat_device_state{job="a",instance="partly",state="up"}', values: 1x60}
      - {series: 'tls_terminator_crypto_operations_total{job="a",instance="partly",backend="software",operation="rsa_sign"}', values: 0+9x60}
      - {series: 'tls_terminator_crypto_operations_total{job="a",instance="partly",backend="qat",operation="rsa_sign"}', values: 0+9x60}
      - {series: 'tls_terminator_qat_devices_down{job="a",instance="partly"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="TlsTerminatorQatNotOffloading",instance="missing"}', value: 1}
          - {labels: '{alertname="TlsTerminatorQatNotOffloading",instance="unused"}', value: 1}
          - {labels: '{alertname="TlsTerminatorQatFunctionDown",instance="partly"}', value: 1}
