-- Runs the Argo CD health check, which comes on standard input, on an object in each state.
local check = assert(load(io.read("a")))

local function health(kind, phase, spec, conditions)
  local status = {phase = phase, conditions = {}}
  for name, truth in pairs(conditions) do
    table.insert(status.conditions, {type = name, status = truth, observedGeneration = 1})
  end
  obj = {kind = kind, metadata = {generation = 1}, spec = spec, status = status}
  return check().status
end

assert(health("Backup", nil, {}, {}) == "Progressing")
assert(health("Restore", "Running", {}, {Ready = "False"}) == "Progressing")
assert(health("Restore", "Failed", {}, {Ready = "False"}) == "Degraded")
assert(health("Backup", "Succeeded", {}, {Ready = "True", Verified = "Unknown"}) == "Healthy")
assert(health("Backup", "Succeeded", {}, {Ready = "True", Verified = "False"}) == "Degraded")
assert(health("BackupSchedule", nil, {}, {Ready = "True", UpToDate = "False"}) == "Degraded")
assert(health("BackupSchedule", nil, {suspend = true}, {Ready = "True"}) == "Suspended")
assert(health("PostgresCluster", nil, {}, {Ready = "True", Synchronous = "False"}) == "Healthy")
assert(health("PostgresCluster", nil, {}, {Ready = "False"}) == "Degraded")
assert(health("BackupStore", nil, {}, {Ready = "True"}) == "Healthy")
assert(health("BackupStore", nil, {}, {Ready = "Unknown"}) == "Progressing")
assert(health("PostgresConnection", nil, {}, {Ready = "False", Checked = "False"}) == "Degraded")
assert(health("BackupSchedule", nil, {}, {Ready = "Unknown", UpToDate = "Unknown"}) == "Progressing")
assert(health("BackupSchedule", nil, {}, {Ready = "True", Verified = "False"}) == "Degraded")
assert(health("BackupSchedule", nil, {}, {Ready = "True", Copied = "False"}) == "Degraded")
assert(health("BackupPolicy", nil, {}, {Ready = "True"}) == "Healthy")
obj.status.failing = 1
assert(check().status == "Degraded")
