#!lua flags=allow-oom
-- Notices that Redis's clock has stepped back. Whatever it dated before then looks newer than it
-- is, so the bucket loses its watermarks and the stamp of everything.
--
-- KEYS  1 clock, 2 the stamp of everything, then watermarks
-- ARGV  1 the earliest time that the clock can show by the caller's monotonic clock, or 0
-- Returns {the time, how far it has stepped back or 0, until when entries may lie in the future}.
-- All times are in milliseconds.

local TOLERANCE_MS = 250    -- a clock that is being slewed falls behind by less between two calls
local MAX_AHEAD_MS = 1000   -- as in invalidate.lua
local MAX_LOAD_MS = 600000  -- a load that began before the step may store its entry this late

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function field(name) return tonumber(redis.call('HGET', KEYS[1], name)) or 0 end
local function write(name, ms) redis.call('HSET', KEYS[1], name, string.format('%.0f', ms)) end

local step = math.max(field('seen_ms'), ARGV[1]) - now
if step > TOLERANCE_MS then
  redis.call('UNLINK', KEYS[2])
  write('misdated_until_ms', math.max(field('misdated_until_ms') - step, now + math.min(step, MAX_LOAD_MS)))
else
  step = 0
end
write('seen_ms', now)

for i = 3, #KEYS do
  local mark = redis.pcall('GET', KEYS[i])
  local at = type(mark) == 'string' and tonumber(string.match(mark, '^%d+') or '') or 0
  if step > 0 or at > now + MAX_AHEAD_MS then redis.call('UNLINK', KEYS[i]) end
end
return {now, step, field('misdated_until_ms')}
