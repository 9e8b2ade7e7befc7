config:
  gcp:project: test-project
  sliceyard:zone: us-central1-a
  sliceyard:hfToken: {secure: placeholder}
  sliceyard:labels: {team: research}
  sliceyard:kmsKey: projects/key-project/locations/us-central1/keyRings/ring/cryptoKeys/key
  sliceyard:access:
    operators: [operator@example.com]
  sliceyard:slurm:
    name: cd
    image: projects/test-project/global/images/family/my-slurm
    controller: {machineType: n4-standard-4, diskSizeGb: 60, startupCommands: ['echo "${HOME}"']}
    login: {machineType: n2-standard-2}
    home: {sizeGb: 300, type: hyperdisk-balanced, disposable: false, snapshot: earlier-home}
    defaultPartition: cpu
    machineConfigs: {}
    python: /opt/python/bin/python
    nodesets:
      cpu:
        {kind: static, machineType: c2-standard-60, nodeCount: 2, diskSizeGb: 80, diskType: pd-ssd, partitions: [batch],
         disks: {scratch: {sizeGb: 500, type: pd-standard}}, startupCommands: ["true"]}
      spare: {kind: dynamic, machineType: n1-standard-8, accelerator: {type: nvidia-tesla-t4, count: 1}, capacity: spot}
      gpu: {kind: autoscaled, machineType: a3-ultragpu-8g, capacity: {reservation: h200}, idleMinutes: 10}
      rack0:
        {machineType: a4x-maxgpu-4g-metal, nodeCount: 2, capacity: {reservation: gb300}, reservationBound: true,
         image: projects/test-project/global/images/my-a4x-max}
  sliceyard:workloads:
    model: Qwen/Qwen3-4B-Instruct-2507
    data: {source: gs://team-pairs/pairs.jsonl}
    train:
      {pool: gpu, simpoGamma: 1, startFrom: 3fa9c1,
       sweep: {loss: [simpo, dpoNll], learningRate: [1.0e-5], schedule: [cosine], warmupFraction: [0.1], beta: [2], nllWeight: [1],
               simpoGamma: [0.5], batchSize: [8], epochs: [1], maxSteps: [9], loraRank: [8], loraAlpha: [8], seed: [1, 2]}}
