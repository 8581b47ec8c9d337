# Prometheus alert rules. For the Prometheus operator, make this the spec of a PrometheusRule.
groups:
  - name: tls-terminator
    rules:
      - alert: TlsTerminatorCertificateExpiring
        # A short-lived certificate is not late until it is well past the time to renew it.
        expr: >-
          min by (job, certificate) (tls_terminator_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
          unless min by (job, certificate) ((tls_terminator_certificate_expiry_timestamp_seconds - time())
          / (tls_terminator_certificate_expiry_timestamp_seconds - tls_terminator_certificate_start_timestamp_seconds)) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Certificate {{ $labels.certificate }} expires in less than a week."
      - alert: TlsTerminatorCertificateExpired
        expr: min by (job, certificate) (tls_terminator_certificate_expiry_timestamp_seconds) < time()
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Certificate {{ $labels.certificate }} has expired."
      - alert: TlsTerminatorNameExpiring
        # Every certificate that an instance has for the name is about to expire.
        expr: >-
          min by (job, name) (max without (certificate) (tls_terminator_certificate_name_expiry_timestamp_seconds)
          - time() < 2 * 86400
          unless max without (certificate) ((tls_terminator_certificate_name_expiry_timestamp_seconds - time())
          / ignoring (name) group_left () (tls_terminator_certificate_expiry_timestamp_seconds
          - tls_terminator_certificate_start_timestamp_seconds)) > 0.2)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} has no certificate that lasts another two days."
      - alert: TlsTerminatorAcmeFailing
        expr: max by (job, name) (tls_terminator_acme_failures) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "No certificate can be ordered for {{ $labels.name }}; /status says why."
      - alert: TlsTerminatorAcmeCertificateMissing
        expr: max by (job, name) (tls_terminator_acme_certificate_missing) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} has no certificate at all; /status says why."
      - alert: TlsTerminatorSpiffeAgentAway
        expr: tls_terminator_spiffe_agent_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its SPIFFE agent, and serves until its identity expires."
      - alert: TlsTerminatorSpiffeIdentityMissing
        expr: tls_terminator_spiffe_identity_missing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The SPIFFE identity of {{ $labels.instance }} has expired or been withdrawn."
      - alert: TlsTerminatorCertificateNotLoaded
        expr: max by (job, certificate) (tls_terminator_certificate_load_failed) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.certificate }} cannot be loaded; its last good certificate serves, if it had one."
      - alert: TlsTerminatorCaExpiring
        expr: min by (job, file, ca) (tls_terminator_ca_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "CA {{ $labels.ca }} in {{ $labels.file }} has expired, or will within two weeks."
      - alert: TlsTerminatorCrlExpiring
        expr: min by (job, file, ca) (tls_terminator_crl_expiry_timestamp_seconds) - time() < 6 * 3600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The CRL in {{ $labels.file }} has under six hours left; without it, clients of {{ $labels.ca }} are refused."
      - alert: TlsTerminatorReloadRefused
        expr: tls_terminator_last_reload_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its latest configuration and serves the one before."
      - alert: TlsTerminatorUpstreamDown
        expr: max by (job, upstream) (tls_terminator_upstream_healthy) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No address of upstream {{ $labels.upstream }} is healthy."
      - alert: TlsTerminatorServerErrors
        expr: >-
          sum by (job, route) (rate(tls_terminator_http_requests_total{status=~"5.."}[5m]))
          / sum by (job, route) (rate(tls_terminator_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the requests to route {{ $labels.route }} get a 5xx status."
      - alert: TlsTerminatorOverloaded
        expr: >-
          rate(tls_terminator_refused_connections_total{reason!~"address_.*"}[5m]) > 0
          or rate(tls_terminator_handshake_failures_total{reason="handshake_limit"}[5m]) > 0
          or rate(tls_terminator_accept_errors_total[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is at a limit and turns clients away."
      - alert: TlsTerminatorQatDeviceDown
        expr: tls_terminator_qat_device_state{state="recovering"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The QAT device of {{ $labels.instance }} is down; the CPU does its work."
      - alert: TlsTerminatorQatFunctionDown
        expr: tls_terminator_qat_devices_down > 0 and ignoring (state) tls_terminator_qat_device_state{state="up"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} QAT virtual function(s) of {{ $labels.instance }} are down; its log names them."
      - alert: TlsTerminatorQatNotOffloading
        # Either there is no device, or RSA signatures are being made and the device makes none.
        expr: >-
          tls_terminator_qat_device_expected == 1 and on (job, instance) (
          tls_terminator_qat_device_state{state="absent"} == 1
          or sum by (job, instance) (rate(tls_terminator_crypto_operations_total{operation="rsa_sign"}[10m])) > 0
          unless sum by (job, instance) (rate(tls_terminator_crypto_operations_total{backend="qat"}[10m])) > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} should be using a QAT device, and offloads nothing."
      - alert: TlsTerminatorWrongCryptoResult
        expr: increase(tls_terminator_crypto_fallbacks_total{reason="wrong_result"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} caught a wrong result, which points to faulty hardware."
      - alert: TlsTerminatorHasNoLeader
        expr: max by (job) (tls_terminator_ingress_leader) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No replica writes Ingress status or rotates ticket keys."
      - alert: TlsTerminatorCannotWatch
        expr: rate(tls_terminator_ingress_watch_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot watch {{ $labels.resource }} objects, so its routes are going stale."
      - alert: TlsTerminatorIngressProblems
        expr: max by (job) (tls_terminator_ingresses{state="troubled"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} Ingresses have a problem; their Events say which."
