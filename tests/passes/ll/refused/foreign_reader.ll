; Foreign code can reach active data through a pointer held in memory.
; RUN: activity x,out
; CHECK: the call to `inspect`: it is external code with no rule
declare void @inspect(ptr)
define i32 @f(ptr %x, ptr %out) {
  %slot = alloca ptr
  store ptr %x, ptr %slot
  call void @inspect(ptr %slot)
  ret i32 0
}
