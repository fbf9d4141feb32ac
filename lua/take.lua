#!lua
-- Begins a guarded load: takes its stamps, creating those that are absent, and perhaps its lock.
--
-- KEYS  1 the entry, 2 its lock, then its stamps
-- ARGV  1 a random value, which owns the lock and ends new stamps; 2 milliseconds that a new stamp
--       lasts; 3 milliseconds that the lock lasts, or 0 for none; 4 the entry's header as last read
-- Returns {'taken', the time in microseconds, each stamp...}, or, having changed nothing,
--         {'changed', the entry's new header} or {'locked', the lock's owner}.

local HEADER_BYTES = 18
-- Its time tells a stamp from its forerunners. The digits matter only if a clock repeats that very
-- microsecond, and each further one costs memory.
local RANDOM_DIGITS = 4
local entry, lock, random, lock_ms = KEYS[1], KEYS[2], ARGV[1], ARGV[3]

-- A key of another type is someone's mistake. It counts as absent, and is overwritten.
local function text(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' then return reply or '' end
  if not string.find(reply.err, '^WRONGTYPE') then error(reply) end
  return ''
end

if lock_ms ~= '0' then
  local header, owner = text('GETRANGE', entry, 0, HEADER_BYTES - 1), text('GET', lock)
  if header ~= ARGV[4] then return {'changed', header} end
  if owner ~= '' and owner ~= random and redis.call('PTTL', lock) >= 0 then
    return {'locked', owner}
  end
  redis.call('SET', lock, random, 'PX', lock_ms)
end

local time = redis.call('TIME')
local now = string.format('%010d%06d', time[1], time[2])
local reply = {'taken', now}
for i = 3, #KEYS do
  local stamp = text('GET', KEYS[i])
  if not string.find(stamp, '^%d+ %x+$') then
    stamp = now .. ' ' .. string.sub(random, 1, RANDOM_DIGITS)
    redis.call('SET', KEYS[i], stamp, 'PX', ARGV[2])
  end
  reply[i] = stamp
end
return reply
