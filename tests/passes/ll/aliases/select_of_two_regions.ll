; A select may point into either operand; a pointer read back from memory points where it did.
; RUN: aliases x
; CHECK: argument x#0 +0, argument y#1 +0 {{.*}}%p = select
; CHECK: argument x#0 +8 mod 16 {{.*}}%odd = getelementptr
; CHECK: argument x#0 +8 mod 16 {{.*}}%again = load
define i32 @f(ptr %x, ptr %y, i1 %c, i64 %i) {
  %slot = alloca [2 x ptr]
  %p = select i1 %c, ptr %x, ptr %y
  %odd = getelementptr [2 x double], ptr %x, i64 %i, i64 1
  %second = getelementptr ptr, ptr %slot, i64 1
  store ptr %y, ptr %slot
  store ptr %odd, ptr %second
  %again = load ptr, ptr %second
  ret i32 0
}
