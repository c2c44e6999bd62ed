-- Opts the batch jobs of some partitions in to rackslice, so that their owners change nothing.
-- Put it beside slurm.conf, and set JobSubmitPlugins=lua. If you have a job_submit.lua already,
-- copy all but its last two functions, and call rackslice_opt_in after your own checks.

-- Each partition, and the reservation in which its adapter's jobs wait. For an adapter that has
-- --partition options, that is "rackslice-queue-" and the first of their names in ASCII order.
local QUEUES = {
    train = "rackslice-queue",
    borrow = "rackslice-queue",
}

local function is_set(text)
    return text ~= nil and text ~= ""
end

local function default_partition(partitions)
    for name, partition in pairs(partitions) do
        if partition.flag_default == 1 then
            return name
        end
    end
    return ""
end

-- The queue that all of the job's partitions share, if there is one.
local function queue_of(job, partitions)
    local names = is_set(job.partition) and job.partition or default_partition(partitions)
    local queue = nil
    for name in string.gmatch(names, "[^,]+") do
        if QUEUES[name] == nil or (queue ~= nil and queue ~= QUEUES[name]) then
            return nil
        end
        queue = QUEUES[name]
    end
    return queue
end

-- salloc and srun have no script. The others cannot be requeued, or choose their own nodes.
local function is_for_slurm_alone(job)
    return not is_set(job.script) or job.requeue == 0
        or is_set(job.req_nodes) or is_set(job.features) or is_set(job.reservation)
end

local function rackslice_opt_in(job, partitions)
    if is_set(job.reservation) and string.find("," .. job.reservation, ",rackslice-", 1, true) then
        slurm.log_user("only rackslice may put a job in the reservation %s", job.reservation)
        return slurm.ERROR
    end
    local queue = queue_of(job, partitions)
    -- Once rackslice is uninstalled there is no queue, and jobs pass unchanged.
    if queue == nil or slurm.reservations[queue] == nil or is_for_slurm_alone(job) then
        return slurm.SUCCESS
    end
    local names_rackslice = string.find(string.lower(job.comment or "") .. " ", "^rackslice[%s:,]")
    if names_rackslice and job.priority == 0 then
        return slurm.SUCCESS -- It has opted in by itself, and its hold is no wish to wait.
    end
    job.reservation = queue
    job.admin_comment = (names_rackslice and "rackslice/1" or "rackslice/2 site")
        .. " waiting: the adapter has not seen it yet"
    return slurm.SUCCESS
end

function slurm_job_submit(job, partitions, user_id)
    return rackslice_opt_in(job, partitions)
end

function slurm_job_modify(changes, job, partitions, user_id)
    return slurm.SUCCESS
end
