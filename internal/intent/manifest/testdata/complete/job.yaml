apiVersion: v1
kind: List
items:
- apiVersion: batch/v1
  kind: Job
  spec:
    backoffLimit: 2
    activeDeadlineSeconds: 600
    completions: 1
    parallelism: 1
    completionMode: NonIndexed
    suspend: false
    template:
      spec:
        restartPolicy: OnFailure
        activeDeadlineSeconds: 900
        containers:
        - name: train
          image: r.example/train
          securityContext:
            privileged: true
            seccompProfile: {type: Unconfined}
          resources:
            limits: {nvidia.com/gpu: 2}
        - name: score
          image: r.example/train
          restartPolicy: Never
          resources:
            limits: {nvidia.com/gpu: 1, vendor.example/fpga=all: 1}
