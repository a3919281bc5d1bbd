# With one annotation, the 95 that fit are delivered and 5 stay pending.
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: checkout
  annotations: {moorage.dev/incremental: "true"}
