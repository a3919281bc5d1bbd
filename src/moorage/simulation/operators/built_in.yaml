# The built-in kinds that a WorkloadKind can describe. Each entry is the `spec` of one.

- group: apps.kruise.io
  kind: CloneSet
  scale: spec.replicas
  pods:
    - replicas: self.spec.?replicas.orValue(1)
      template: self.spec.template

- group: batch.volcano.sh
  kind: Job
  nameLabel: volcano.sh/job-name
  finished: self.status.state.phase in ['Completed', 'Failed', 'Terminated', 'Aborted']
  runsToCompletion: true
  podGroup:
    minMember: self.spec.minAvailable
    queue: self.spec.queue
    networkTopology: >-
      {'mode': self.spec.networkTopology.?mode.orValue('hard')}
    subGroupPolicy: >-
      self.spec.tasks.filter(task, has(task.partitionPolicy)).map(task, {'name': task.name})
  pods:
    - forEach: self.spec.tasks
      replicas: item.?replicas.orValue(0)
      minAvailable: item.?minAvailable.orValue(item.?replicas.orValue(0))
      template: item.template
      labels: {volcano.sh/task-spec: item.name}
      spec: {priorityClassName: self.spec.priorityClassName}

- &training
  group: kubeflow.org
  kind: TFJob
  nameLabel: training.kubeflow.org/job-name
  suspended: self.spec.runPolicy.suspend
  finished: >-
    self.status.conditions.exists(c, c.type in ['Succeeded', 'Failed'] && c.status == 'True')
  runsToCompletion: true
  podGroup:
    minMember: self.spec.runPolicy.schedulingPolicy.minAvailable
    queue: self.spec.runPolicy.schedulingPolicy.queue
  pods:
    - &replicas
      forEach: self.spec.tfReplicaSpecs
      replicas: item.?replicas.orValue(1)
      template: item.template
      labels: {training.kubeflow.org/replica-type: key.lowerAscii()}

- <<: *training
  kind: PyTorchJob
  scale: spec.pytorchReplicaSpecs.Worker.replicas
  pods:
    - <<: *replicas
      forEach: self.spec.pytorchReplicaSpecs
      maxReplicas: >-
        key.lowerAscii() == 'worker' && size(self.spec.elasticPolicy.metrics) > 0
        ? self.spec.elasticPolicy.?maxReplicas.orValue(2147483647) : dyn(null)
      spec:
        initContainers: >-
          key.lowerAscii() == 'worker'
          && self.spec.pytorchReplicaSpecs.exists(other, other.lowerAscii() == 'master')
          ? [{'name': dyn('init-pytorch'), 'resources': dyn({
              'requests': {'cpu': '50m', 'memory': '10Mi'},
              'limits': {'cpu': '100m', 'memory': '20Mi'}})}]
          : []

- <<: *training
  kind: MPIJob
  pods:
    - <<: *replicas
      forEach: self.spec.mpiReplicaSpecs
      replicas: "item.?replicas.orValue(key.lowerAscii() == 'launcher' ? 1 : 0)"
      labels:
        training.kubeflow.org/replica-type: key.lowerAscii()
        training.kubeflow.org/job-role: >-
          self.apiVersion.endsWith('/v1') ? dyn(null) : dyn(key.lowerAscii())
