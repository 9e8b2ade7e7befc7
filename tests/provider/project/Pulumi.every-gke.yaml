# With the other stacks of this folder, this one uses every setting. test_every_setting.py holds them to that.
config:
  gcp:project: test-project
  sliceyard:zone: us-east5-b
  sliceyard:protect: false
  sliceyard:parked: false
  sliceyard:launchOnUp: true
  sliceyard:waitForLaunch: true
  sliceyard:hfToken: {secure: placeholder}
  sliceyard:maxHourlyUsd: 100000
  sliceyard:prices:
    pools: {main: 10}
    machines: {c3-standard-22-lssd: 1.5}
    accelerators: {nvidia-gb300: 20, tpu7x: 12}
  sliceyard:budget: {monthlyAmount: 1000, emails: [team@example.com], alertAtPercent: [50, 100], scope: stack}
  sliceyard:access:
    operators: [operator@example.com]
    viewers: ["group:readers@example.com"]
  sliceyard:labels: {team: research, cost-center: "1234"}
  sliceyard:kmsKey: projects/key-project/locations/us-east5/keyRings/ring/cryptoKeys/key
  sliceyard:patches:
    - {type: Bucket, name: data-*, merge: {storageClass: STANDARD}}
    - {type: Cluster, merge: {binaryAuthorization: {evaluationMode: PROJECT_SINGLETON_POLICY_ENFORCE}}}
    - {pods: worker, stage: train, merge: {spec: {terminationGracePeriodSeconds: 90}}}
  sliceyard:cluster:
    maintenanceWindow: {start: "22:30", hours: 8, days: [sat, sun]}
    name: ab
    version: "1.35"
    releaseChannel: stable
    regional: true
    authorizedCidrs: [203.0.113.0/24]
    ranges: {nodes: 10.8.0.0/20, pods: 10.16.0.0/14, services: 10.8.32.0/20, rackHosts: 192.168.128.0/18}
    securityGroup: gke-security-groups@example.com
    systemPool: {machineType: c3-standard-22-lssd, diskSizeGb: 150, maxNodes: 4}
  sliceyard:buckets:
    data: {name: test-project-runs, versioning: true, oldVersionTtlDays: 3, scratchTtlDays: 2}
    scratch: {disposable: true, hierarchicalNamespace: true}
    corpus: {existing: team-corpus, readOnly: true}
  sliceyard:tpuSlices:
    main: {topology: 2x4, capacity: spot, minSlices: 2, maxSlices: 2, diskSizeGb: 300}
    large: {topology: 2x4, machineType: ct6e-standard-4t, capacity: {reservation: v6e}, minSlices: 1, maxSlices: 2}
    queued: {topology: 2x2, capacity: [flexStart, spot], zone: [us-east5-b, us-east5-a]}
    v5p: {generation: v5p, topology: 2x2x2, zone: us-east5-a}
    ironwood: {topology: tpu7x-16, capacity: [spot, flexStart]}
  sliceyard:a4xMaxPools:
    rack0: {nodeCount: 18, reservation: my-reservation, diskSizeGb: 200}
  sliceyard:nccl: {nodes: 4, minBusGbPerSecond: 400}
  sliceyard:machineConfigs:
    cpus: {n4-standard-16: {count: 16, memoryMb: 65536}}
    gpus: {a3-edgegpu-8g: {type: nvidia-h100-80gb, count: 8}}
    tpus: {ct6e-standard-4t: {count: 4}}
  sliceyard:nodePools:
    cpu: {machineType: n4-standard-16, minNodes: 1, maxNodes: 4, diskSizeGb: 120, diskType: hyperdisk-balanced}
    gpu: {machineType: n1-standard-16, accelerator: {type: nvidia-tesla-t4, count: 2}, capacity: spot}
    queued-gpu: {machineType: a3-ultragpu-8g, capacity: flexStart}
    h100: {machineType: a3-highgpu-8g, capacity: [spot, onDemand], zone: us-east5-a}
  sliceyard:rayCluster:
    image: rayproject/ray:2.61.0
    setupCommands: [pip install pillow]
    env: {MODE: fast}
    sharedMemoryGb: 4
    openFiles: 100000
    idleMinutes: 10
    head: {pool: cpu, resources: {driver: 1}, rayStartParams: {num-cpus: 0}}
    workers:
      general: {pool: cpu, minWorkers: 1, maxWorkers: 2}
  sliceyard:monitoring:
    retentionDays: 30
    diskSizeGb: 80
    storageClass: premium-rwo
    alerts:
      {idleMinutes: 90, pendingMinutes: 20, stallMinutes: 30, errorPercent: 2, latencySeconds: 30,
       email: {to: team@example.com, sender: alerts@example.com, smtpServer: "smtp.example.com:587", username: alerts}}
  sliceyard:alertSmtpPassword: {secure: placeholder}
  sliceyard:workloads:
    model: gs://team-models/qwen
    bucket: data
    head: {cpus: 2, memoryGb: 8}
    grantSources: true
    capacityWaitMinutes: 60
    offerWaitMinutes: 5
    stallMinutes: 30
    data:
      {source: gs://team-pairs/pairs.xlsx, split: train, columns: {prompt: question}, encoding: utf-8, sheet: Pairs,
       heldOutFraction: 0.1, maxPairs: 1000, maxPromptTokens: 256, maxReplyTokens: 256, thinking: false}
    train:
      {pool: [large, v5p, ironwood, h100], learningRate: 1.0e-5, beta: 0.2, batchSize: 8, epochs: 2, maxSteps: 100, loraRank: 8, loraAlpha: 16,
       seed: 1, checkpointEverySteps: 10, maxHeldOutPairs: 100, loss: dpoNll, nllWeight: 0.5, schedule: cosine,
       warmupFraction: 0.1}
    sft:
      {pool: main, source: gs://team-pairs/chats.xlsx, split: train, columns: {messages: turns}, maxConversations: 1000,
       maxTokens: 512, maxHeldOutConversations: 100, learningRate: 2.0e-4, loraRank: 8, loraAlpha: 16, thinking: false}
    evaluate:
      {pool: main, source: gs://team-corpus/cases.jsonl, maxPrompts: 100, against: 3fa9c1, pattern: "^[A-Z]",
       judge: {url: https://judge.example/v1, model: judge, criteria: It is brief.},
       gate: {minAccuracy: 0.6, minExactMatch: 0.1, minPattern: 0.9, minValidJson: 0, maxCutOff: 0.1, maxMeanTokens: 200,
              minWinRate: 0.5}}
    predict:
      {pool: main, source: gs://team-corpus/prompts.xlsx, encoding: utf-8, sheet: Prompts, maxPrompts: 100,
       maxPromptTokens: 256, maxReplyTokens: 64, batchSize: 8, thinking: false}
    serve:
      {pool: [main, queued], maxModelTokens: 2048, yieldToJobs: true, idleMinutes: 30, expose: internal, minAccuracy: 0.5,
       thinking: false, adapters: {previous: 3fa9c1}, canaryPercent: 10, maxAccuracyDrop: 0.01, maxRequests: 64,
       replicas: {min: 0, max: 1, targetRequests: 8, scaleUpSeconds: 10, scaleDownSeconds: 300},
       tls: {hostname: model.corp.example, certificate: model, proxyRange: 172.30.0.0/23, globalAccess: true}}
    rllib:
      {pool: gpu, tries: 2, seed: 1, requirements: [pygame], env: {MODE: test}, openFiles: 100000,
       experiments: [{name: pole, algorithm: PPO, environment: CartPole-v1, settings: {lr: 0.001}, minReturn: 150,
                      maxSteps: 1000, maxMinutes: 5}]}
    jobs:
      score:
        {entrypoint: python score.py, folder: ./job, includeIgnored: [score.py], pool: gpu, requirements: [pillow],
         after: [train], env: {MODE: test}}
