; A constant array that shares a pointer with an active one gets a shadow, but stays inactive.
; RUN: activity x,out
; CHECK: argument data#1 is inactive, but has a shadow
define i32 @f(ptr %x, ptr %data, ptr %out, i1 %c) {
  %p = select i1 %c, ptr %x, ptr %data
  %a = load double, ptr %p
  store double %a, ptr %out
  ret i32 0
}
