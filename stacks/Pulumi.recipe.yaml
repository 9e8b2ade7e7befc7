# yaml-language-server: $schema=stack.schema.json
# The whole recipe on one slice: supervised tuning, a sweep of DPO from its result, an evaluation, and the service.
# Name your project with: pulumi config set gcp:project PROJECT_ID -s recipe
config:
  sliceyard:zone: us-east5-b
  sliceyard:launchOnUp: true
  sliceyard:buckets:
    data: {}
  sliceyard:tpuSlices:
    main: {topology: 2x4, capacity: [spot, flexStart], minSlices: 0, maxSlices: 1}
  sliceyard:workloads:
    model: Qwen/Qwen3-4B-Instruct-2507
    sft: {source: HuggingFaceH4/ultrachat_200k, maxConversations: 20000, schedule: cosine, warmupFraction: 0.1}
    data: {source: HuggingFaceH4/ultrafeedback_binarized}
    train:
      sweep: {beta: [0.05, 0.1]}
    evaluate:
      gate: {minAccuracy: 0.6}
    serve: {yieldToJobs: true, idleMinutes: 60}
