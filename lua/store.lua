#!lua
-- Ends a guarded load: stores its entry, and extends its stamps to outlive it. It checks no stamp,
-- since every read does. An entry whose stamps have gone is still of use to those who waited for it.
--
-- KEYS  1 the entry, then its stamps
-- ARGV  1 the entry, 2 milliseconds that it lasts, 3 milliseconds that its stamps last
-- Returns 1, or 0 if a load that began later has stored its entry already.

local HEADER_BYTES = 18

-- A header says when its load began: after "u2" in seven bytes, or after "u1" in 16 digits.
local function began(header)
  if type(header) ~= 'string' or #header < HEADER_BYTES then return 0 end
  if string.sub(header, 1, 2) == 'u2' then return (struct.unpack('>I7', header, 3)) end
  return tonumber(string.match(header, '^u1(%d+)$') or '') or 0
end

local time = redis.call('TIME')
local theirs = began(redis.pcall('GETRANGE', KEYS[1], 0, HEADER_BYTES - 1))
if theirs > began(string.sub(ARGV[1], 1, HEADER_BYTES)) and theirs <= time[1] * 1e6 + time[2] then
  return 0
end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
-- PEXPIRE makes every local copy read the stamp again, so one with half of its margin is left alone.
local enough = (ARGV[2] + ARGV[3]) / 2
for i = 2, #KEYS do
  if redis.call('PTTL', KEYS[i]) < enough then redis.call('PEXPIRE', KEYS[i], ARGV[3], 'GT') end
end
return 1
