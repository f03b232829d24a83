# Health checks for Argo CD. Merge them into its ConfigMap:
#   kubectl patch configmap argocd-cm -n argocd --patch-file argocd-health.yaml
data:
  resource.customizations: |
    "kubectl-pg.dev/*":
      health.lua: |
        local status = obj.status or {}
        local said = {}
        for _, condition in ipairs(status.conditions or {}) do
          said[condition.type] = condition
        end
        local ready = said.Ready
        local is_run = obj.kind == "Backup" or obj.kind == "Restore"
        if ready == nil or (not is_run and ready.observedGeneration ~= obj.metadata.generation) then
          return {status = "Progressing", message = "waiting for the controller"}
        end
        if is_run and status.phase ~= "Succeeded" and status.phase ~= "Failed" then
          return {status = "Progressing", message = ready.message}
        end
        if ({Starting = true, Updating = true, Scaling = true, Restoring = true})[ready.reason] then
          return {status = "Progressing", message = ready.message}
        end
        if obj.spec.suspend then
          return {status = "Suspended", message = "no backup is started"}
        end
        for _, kind in ipairs({"Ready", "UpToDate", "Verified", "Copied", "Synced", "Checked"}) do
          if said[kind] ~= nil and said[kind].status == "False" then
            return {status = "Degraded", message = said[kind].message}
          end
        end
        if (status.failing or 0) > 0 then
          return {status = "Degraded", message = "some connections of the policy are failing"}
        end
        if ready.status == "Unknown" then
          return {status = "Progressing", message = ready.message}
        end
        return {status = "Healthy", message = ready.message}
