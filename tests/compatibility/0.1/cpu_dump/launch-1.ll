; braze-kernel 19e0377016560cc4d3d5d938e80cde65
; ModuleID = 'braze_pointwise'
source_filename = "braze_pointwise"
target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128"
target triple = "x86_64-pc-linux-gnu"

; Function Attrs: nounwind sanitize_thread
define void @braze_pointwise(ptr %arguments, i64 %first_task, i64 %end_task) #0 {
entry:
  %0 = getelementptr inbounds i8, ptr %arguments, i64 16
  %size_multiplier = load i64, ptr %0, align 4
  %1 = getelementptr inbounds i8, ptr %arguments, i64 24
  %size_shift = load i64, ptr %1, align 4
  %2 = getelementptr inbounds i8, ptr %arguments, i64 32
  %size = load i64, ptr %2, align 4
  %3 = getelementptr inbounds i8, ptr %arguments, i64 40
  %N = load i64, ptr %3, align 4
  %sub = load ptr, ptr %arguments, align 8
  %4 = getelementptr inbounds i8, ptr %arguments, i64 8
  %x = load ptr, ptr %4, align 8
  %5 = getelementptr inbounds i8, ptr %arguments, i64 48
  %x_stride0 = load i64, ptr %5, align 4
  %6 = icmp slt i64 %first_task, %end_task
  br i1 %6, label %loop, label %done

loop:                                             ; preds = %done2, %entry
  %task = phi i64 [ %first_task, %entry ], [ %27, %done2 ]
  %7 = zext i64 %size_multiplier to i128
  %8 = zext i64 %task to i128
  %9 = mul nuw i128 %8, %7
  %10 = lshr i128 %9, 64
  %11 = trunc nuw i128 %10 to i64
  %12 = add i64 %task, %11
  %i0 = lshr i64 %12, %size_shift
  %13 = mul nsw i64 %i0, %size
  %14 = sub nsw i64 %task, %13
  %15 = shl nsw i64 %14, 12
  %16 = add nsw i64 %15, 4096
  %17 = call i64 @llvm.smin.i64(i64 %16, i64 %N)
  %18 = mul nsw i64 %i0, %N
  %19 = mul nsw i64 %i0, %x_stride0
  %20 = icmp sgt i64 %N, %15
  br i1 %20, label %loop1, label %done2

loop1:                                            ; preds = %loop1, %loop
  %i = phi i64 [ %15, %loop ], [ %25, %loop1 ]
  %21 = getelementptr float, ptr %sub, i64 %18
  %22 = getelementptr float, ptr %21, i64 %i
  %sub_value = load <4 x float>, ptr %22, align 4
  %23 = getelementptr float, ptr %x, i64 %19
  %24 = getelementptr float, ptr %23, i64 %i
  store <4 x float> %sub_value, ptr %24, align 4
  %25 = add nsw i64 %i, 4
  %26 = icmp slt i64 %25, %17
  br i1 %26, label %loop1, label %done2

done2:                                            ; preds = %loop1, %loop
  %27 = add nsw i64 %task, 1
  %28 = icmp slt i64 %27, %end_task
  br i1 %28, label %loop, label %done

done:                                             ; preds = %done2, %entry
  ret void
}

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.smin.i64(i64, i64) #1

attributes #0 = { nounwind sanitize_thread "probe-stack"="inline-asm" }
attributes #1 = { nocallback nofree nosync nounwind speculatable willreturn memory(none) }
